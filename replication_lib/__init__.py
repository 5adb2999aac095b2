"""Find out why a language model gets stuck in a loop. The public names are listed in __init__.pyi."""

import lazy_loader

# Importing TransformerLens takes seconds, and `--help` needs none of it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
