"""Whether one VERL run fits: its launch in, stage_model_2's estimate out.

- `verdict`: `advise` and `Advice`. Start here.
- `devices`: a GPU by its name or its size.
- `sources`: the measured runs, and the model fitted to them.
- `rows`: a launch as the columns that the model reads.
- `limits` and `caveats`: what prevents an approval, and what is only worth a mention.
- `judge`: `Judge`, which puts the estimate and the limits together.
- `levers` and `suggestions`: what can be changed, and the search for the smallest change.
- `question`: the launches of a sweep judged together, and each suggestion checked against them all.
- `nearest`: the measured run that is most like a launch.
"""
