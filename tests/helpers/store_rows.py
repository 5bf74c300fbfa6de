"""Creates jobs, trials and recipes in a store."""

from storage.models import Job, Kernel, Recipe, Target, Trial


def add_job(store, name, **overrides):
    defaults = {"kernel": "k", "target": "t", "function": "f", "signature": {}, "request": {}}
    job = Job(id=name, **defaults | {"node_pool": name} | overrides)
    return store.add_job(job, Kernel(fingerprint="k", request={}), Target(name="t", description={}))


def start_job(store, queue, name):
    add_job(store, name)
    (lease := queue.claim_job(name)).start_job()
    return lease


def create_trial(job, number, **overrides):
    defaults = {"state": "ok", "parameters": {}, "recipe": [], "ms": 1, "elapsed_s": number}
    return Trial(job=job, number=number, **defaults | overrides)


def create_recipe(job, ms, retimed=True):
    defaults = {"kernel": "k", "target": "t", "format_version": 1, "recipe": [], "parameters": {}}
    return Recipe(job=job, ms=ms, retimed=retimed, is_superseded=False, **defaults)
