"""Turns the `combine` of an associative_scan into an operator like the built-in ones.

    tracing.py     runs it on symbols, at every call, and gives the torch calls that it makes
    lowering.py    turns those, once, into a program
    program.py     the program: a straight line of scalar operations, with its torch form
    cuda.py        prints it in CUDA
    triton.py      prints it in Triton

A program holds only names from its own table, dtypes and numbers, so none of the user's text reaches a compiler.
"""
