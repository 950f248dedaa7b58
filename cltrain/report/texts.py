"""What a language model writes, beside what the corpus has."""

import numpy as np

from cltrain.data.features.tokens import language_of
from cltrain.data.schema import INPUT
from cltrain.inference.generation.text import Sampling, Writer
from cltrain.inference.loading import LoadedModel
from cltrain.report.run import Findings
from cltrain.tasks.sections import Section, Table

_SAMPLES, _PROMPT_TOKENS, _NEW_TOKENS = 4, 24, 48


def written_texts(model: LoadedModel, found: Findings) -> list[Section]:
    if (language := language_of(model.schema.features)) is None:
        return []
    writer, rows, decode = Writer(model), [], language.tokens.decode
    for row in np.unique(np.linspace(0, len(found.samples) - 1, _SAMPLES).astype(int)).tolist():
        ids, [targets] = found.samples.inputs[INPUT][row], (x[row] for x in found.samples.targets.values())
        counts = np.append(targets >= 0, False)
        # A chat's prompt ends where its targets begin.
        first = int(counts.argmax()) or min(_PROMPT_TOKENS, int(counts.argmin()) // 2)
        prompt, wanted = (
            (abs(ids[: first + 1]) - 1).tolist(),
            targets[first : first + counts[first:].argmin()],
        )
        written = writer.complete(prompt, Sampling(_NEW_TOKENS, temperature=0)).text
        rows.append([decode(prompt), written, decode(wanted[:_NEW_TOKENS].tolist())])
    note = f"It takes the likeliest token each time, and stops after {_NEW_TOKENS}."
    return [Section("What the model writes", [note, Table(["prompt", "the model", "the corpus"], rows)])]
