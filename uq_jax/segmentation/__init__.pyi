from .accumulator import PixelAccumulator as PixelAccumulator
from .accumulator import summarise_images as summarise_images
from .calibrators import fit_local_temperature as fit_local_temperature
from .calibrators import fit_selective as fit_selective
from .calibrators import sample_pixels as sample_pixels
from .intervals import detector_intervals as detector_intervals
from .intervals import score_intervals as score_intervals
