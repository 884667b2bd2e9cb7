# The whole stack for conda users: `conda env create -f environment.yml`, run in this directory.
# pyproject.toml declares the minimum versions. pip adds the other dependencies, and upgrades a package listed here
# only if the release on conda-forge is older than its minimum.
name: evaltools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - altair
  - ipywidgets
  - jupyterlab
  - papermill
  - polars
  - rouge-score
  - sacrebleu
  - sentence-transformers
  - pip
  - pip:
      - --editable .[models,test]
