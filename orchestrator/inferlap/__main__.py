import sys

from inferlap.cli import main

sys.exit(main())
