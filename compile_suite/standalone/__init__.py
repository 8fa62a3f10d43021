"""The code that scripts may carry as source. Most of it is the harness's own, so that both do the very same.

A script takes only the definitions that it needs, into one namespace. So these modules use the standard library,
numpy, torch and each other alone, they import each other's names one by one, and no two define the same name.
"""
