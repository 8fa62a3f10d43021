"""What the harness and its repro scripts must do in exactly the same way.

A script carries these modules as source, in one namespace. So they use the standard library, numpy, torch and each
other alone, they import each other's names one by one, and no two of them define the same name.
"""
