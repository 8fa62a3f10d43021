import sys

from compile_suite.cli import main

sys.exit(main())
