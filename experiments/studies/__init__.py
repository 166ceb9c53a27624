"""Short studies. Each runs as `python -m experiments.studies.NAME`, prints its table and saves its figure."""
