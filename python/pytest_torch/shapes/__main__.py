import sys

from pytest_torch.shapes._cli import main

sys.exit(main())
