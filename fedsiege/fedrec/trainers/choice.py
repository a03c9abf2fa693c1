"""The fastest trainer that gives what autograd would."""

from functools import partial

from fedsiege.fedrec.models.forms import LinearForm, NeuralForm
from fedsiege.fedrec.models.network import Network
from fedsiege.fedrec.trainers import autograd, bpr, linear, neural
from fedsiege.fedrec.trainers.job import Job, Trainer


def choose_trainer(network: Network, job: Job) -> Trainer:
    form = network.form if job.table.is_cpu and job.extra_loss is None else None
    schedule, alternates = job.schedule, network.module.alternates
    whole = network.options.batch_size is None
    if isinstance(form, LinearForm):
        if whole and job.pairs.each == 1 and not (schedule.bce or form.biased or alternates):
            return bpr.train
        return partial(linear.train, alternates=alternates)
    if isinstance(form, NeuralForm) and whole and schedule.passes == 1:
        return partial(neural.train, hidden=form.hidden, order=form.order)
    return partial(autograd.train, network=network)
