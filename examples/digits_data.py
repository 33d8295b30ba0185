"""Write scikit-learn's 1,797 handwritten digits as four TFRecord shards, for the other examples.

python examples/digits_data.py digits
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import recordfeed as rf

digits = load_digits()
columns = {"pixels": (digits.data / 16).astype(np.float32), "label": digits.target}
written = rf.write(columns, f"{sys.argv[1]}/digits@4.tfrecord")
print(f"wrote {written.count} records")
