"""Makes and chooses the samples of an operator or a module. Only a child process imports it."""
