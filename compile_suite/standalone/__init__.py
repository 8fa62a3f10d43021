"""Code that repro scripts carry as source. It may use the standard library, numpy and torch alone."""
