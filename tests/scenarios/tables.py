import numpy as np

from scenarios import scenario

VARIABLES = """
[variables]
age = { range = [18, 100] }
marker = { range = [-6, 6] }
sex = { categories = ["female", "male"] }
"""
TARGETS = {
    "classes": 'column = "ill"\nclasses = ["no", "yes"]',
    "labels": 'kind = "labels"\nlabels = ["ill", "old", "rare"]',
    "regression": 'kind = "regression"\ncolumn = "score"\nrange = [0, 2000]',
    "survival": 'kind = "survival"\nhorizon = 10\nintervals = 4',
}


def write_table(folder, target, patients=12, visits=1):
    """Every target follows `marker`, but for `old`. The first patient has `visits` rows."""
    random = np.random.default_rng(0)
    lines = ["id,site,age,sex,marker,ill,old,rare,score,time,event"]
    for at in [0] * (visits - 1) + list(range(patients)):
        age, marker = random.integers(20, 90), random.normal()
        ill, rare = (int(3 * marker + random.logistic() > cut) for cut in (0, 5))
        time, watched = random.exponential(8 * np.exp(-1.5 * marker)), random.uniform(2, 15)
        cells = [
            *(f"p{at}", f"site{at % 3}", age, ["female", "male", ""][at % 7 % 3], f"{marker:.4f}"),
            *(ill, int(age > 60), "" if at % 3 == 0 else rare),
            *(f"{1200 + 100 * marker + 30 * random.normal():.1f}", f"{min(time, watched):.2f}"),
            int(time < watched),
        ]
        lines.append(",".join(map(str, cells)))
    (folder / "patients.csv").write_text("\n".join(lines) + "\n")
    (folder / "cohort.toml").write_text('table = "patients.csv"\npatient = "id"\nsite = "site"\n')
    (folder / "study.toml").write_text(
        f'name = "table"\n[target]\n{TARGETS[target]}\n[graph]\nkind = "table"\n'
        f"[privacy]\nepsilon = 8\n{VARIABLES}"
    )


@scenario
def table_classes(folder):
    write_table(folder, "classes", visits=3)
    return ["target.weights=balanced"]


@scenario
def table_labels(folder):
    write_table(folder, "labels", visits=3)


@scenario
def table_regression(folder):
    """One label for each patient, the first of whom has three records."""
    write_table(folder, "regression")
    with (folder / "patients.csv").open("a") as table:
        table.write("p0,site0,50,male,1,,,,,,\np0,site0,51,male,-1,,,,,,\n")
    return ["target.per=patient"]


@scenario
def table_survival(folder):
    write_table(folder, "survival", visits=3)


@scenario
def table_population(folder):
    write_table(folder, "classes", visits=3)
    return ["model.kind=population_gcn", 'model.links=["age", "sex"]']


@scenario
def table_label_graph(folder):
    write_table(folder, "labels")
    return ["model.kind=label_gcn"]
