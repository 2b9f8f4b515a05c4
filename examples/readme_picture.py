"""Fit scikit-learn's digits and draw the model: python examples/readme_picture.py [FILE.png]"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from partita import RBM, plot

X = load_digits().data > 7
rbm = RBM(n_components=64, random_state=0).fit(X[:1500], X_val=X[1500:])

figure = Figure(figsize=(11, 3.7), layout="constrained")
figure.get_layout_engine().set(wspace=0.05, w_pad=0.08)
left, middle, right = figure.subplots(1, 3, width_ratios=[1, 1, 1.3])
plot.filters(rbm, left).set_title("Hidden units")
plot.images(rbm.sample(64, random_state=0), middle).set_title("Samples")
plot.learning_curve(rbm, right).set_title("Learning curve")
path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "digits.png"
figure.savefig(path, dpi=140)
