"""The custom ops that stand for fusejit's functions in a graph, and the sites that a compiled graph calls instead."""
