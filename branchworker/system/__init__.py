"""The calls that only Linux has, each with a fallback for other POSIX systems.

Every layer may import this package, and it imports none of them.
"""

import sys

LINUX = sys.platform == "linux"
"""Read at each call, so that tests can turn it off and run the fallbacks."""
