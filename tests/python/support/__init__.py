"""Cases, checks and stand-ins that the tests share."""
