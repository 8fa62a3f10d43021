"""Makes the programs of a hunt. Only a child process imports this package, since it runs them in eager."""
