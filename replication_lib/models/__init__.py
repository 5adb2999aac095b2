"""Finding, loading and running a pretrained model."""
