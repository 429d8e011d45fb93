import gc
import os

# Tests run in several processes, whose numerical libraries would each want every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Compiling makes so many objects that it would set off a full collection, of a second, every few
# kernels.
gc.set_threshold(50_000)
