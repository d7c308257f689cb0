from .config import Config as Config
from .study import run as run
