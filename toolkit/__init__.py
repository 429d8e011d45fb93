"""Decentralized multi-agent policy evaluation on PettingZoo and Gymnasium."""

import lazy_loader

# Names load at first use, so that `import marlpe.critics` stays free of environments and plots.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
