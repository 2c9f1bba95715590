from scenarios import scenario
from scenarios.connectomes import write_connectomes
from scenarios.views import two_atlases


@scenario
def pretraining(folder):
    write_connectomes(folder)
    return ["model.kind=gcn", "model.hidden=4", "pretraining={kind='autoencoder', steps=1}"]


@scenario
def super_resolution(folder, **options):
    two_atlases(folder, **options)
    return ["graph.kind=resolutions", "target={kind='super_resolution', regions=12}"]
