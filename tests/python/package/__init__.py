"""The installed package: its loading of NVRTC, its stubs, and the files of earlier releases."""
