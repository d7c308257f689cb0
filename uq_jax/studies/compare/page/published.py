"""Our figures on CIFAR-100, beside those of Ashukha et al. (2020), arXiv:2002.06470."""

from uq_jax.evaluation.results import ScoreTable, metric_of, sizes_of
from uq_jax.report.tables import Table
from uq_jax.report.wording import Cell, number_cell
from uq_jax.store.member_logits import REFERENCE

# The names of a data set and of a network.
Task = tuple[str, str]

_NETWORKS = ("vgg16", "preresnet110", "preresnet164", "wrn28x10")
_USUAL = "preresnet110"
# For each of those: the error in %, −CLL and DEE, with 100 members and without TTA. CLL is read
# from the authors' plots, and DEE is computed from it.
_CIFAR100 = {
    REFERENCE: [(19.88, .723, 100), (16.97, .594, 100), (16.50, .574, 100), (15.77, .571, 100)],
    "csgld": [(21.15, .749, 28), (18.07, .630, 12), (17.13, .606, 13), (16.29, .583, 19)],
    "snapshots": [(21.03, .751, 27), (18.48, .662, 6.2), (17.68, .634, 6.3), (16.07, .582, 20)],
    "fge": [(22.78, .827, 5.8), (19.64, .679, 4.7), (18.73, .650, 4.8), (17.12, .596, 9.5)],
    "swag": [(22.97, .826, 5.9), (20.69, .701, 3.6), (19.48, .667, 3.8), (17.08, .614, 6.0)],
    "vi": [(24.56, .939, 2.2), (21.86, .795, 1.5), (20.82, .762, 1.6), (18.74, .685, 2.4)],
    "laplace": [(25.70, 1.050, 1.3), (22.14, .812, 1.4), (21.03, .772, 1.5), (19.43, .789, 1.1)],
    "mc_dropout": [(25.60, 1.084, 1.1), None, None, (19.22, .751, 1.5)],
    "single": [(25.44, 1.087, 1), (22.66, .848, 1), (21.39, .817, 1), (19.31, .797, 1)],
}  # fmt: skip


def beside_the_paper(results: ScoreTable, task: Task) -> list[Table]:
    """A network that the paper lacks is set beside its PreResNet-110."""
    data, network = task
    if data != "cifar100":
        return []
    network, rows = network if network in _NETWORKS else _USUAL, []
    for name, by_network in _CIFAR100.items():
        figures = by_network[_NETWORKS.index(network)]
        if figures and results.title(name) != name and name in results.models:
            error, loss, dee = figures
            theirs = {"accuracy": f"{100 - error:.2f}", "cll": f"−{loss:.3f}", "dee": f"{dee:g}"}
            rows.append([Cell(results.title(name)), Cell(str(sizes_of(results, name)[-1]))])
            for metric, text in theirs.items():
                ours = number_cell(metric_of(results, metric), results.get(name, metric))
                rows[-1] += [ours, Cell(text)]
    header = [Cell("Beside Ashukha et al.", f"theirs: 100 × {network}"), Cell("Size", "ours")]
    for title in ("Accuracy", "CLL", "DEE"):
        header += [Cell(title, "ours"), Cell(title, "theirs")]
    return [Table(header, rows)]
