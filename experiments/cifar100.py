"""The CIFAR-100 study of Ashukha et al. (2020): 100 members of each method, on four networks.

python -m experiments.cifar100 preresnet110 --workdir=runs/cifar100/preresnet110 --dry_run

The first argument is `vgg16`, `preresnet110`, `preresnet164` or `wrn28x10`. Each trains for
over 35,000 epochs, so it is work for a cluster. `cifar.py` has the settings.

Run in full: no. Tests check its shapes, and run a tiny variant of the settings it shares.
"""

from experiments.cifar import paper_settings
from experiments.launcher import launch

if __name__ == "__main__":
    launch(paper_settings("cifar100"))
