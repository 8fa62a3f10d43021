"""The engine, which turns a program and a mode into a result, and the runs that it asks for."""
