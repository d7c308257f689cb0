"""From files, arrays, DataFrames and tensors to checked `Predictions`.

Each kind of predictions is one file, and one line here.
"""

from uq_jax.evaluation.predictions import Predictions as Predictions
from uq_jax.evaluation.predictions import stack_runs as stack_runs
from uq_jax.predictions.answers import Answers as Answers
from uq_jax.predictions.binary import BinaryOutcomes as BinaryOutcomes
from uq_jax.predictions.logits import Logits as Logits
from uq_jax.predictions.multi_label import MultiLabel as MultiLabel
from uq_jax.predictions.tokens import Tokens as Tokens
