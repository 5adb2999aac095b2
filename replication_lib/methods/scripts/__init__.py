"""The method of the paper's published scripts, restated from github.com/mahautm/mechanisms-of-repetition, 41dfad75."""
