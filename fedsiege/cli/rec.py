"""`fedsiege rec`."""

from fedsiege.cli.training import training_command

command = training_command("rec", "Train a federated recommender, under attack or not.")
