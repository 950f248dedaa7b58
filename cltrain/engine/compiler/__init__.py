"""Turns a graph into launches and a memory plan."""
