# From the repository's root: conda env create -f environment.yml
name: repetition-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[lab,dev]
