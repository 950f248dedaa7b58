"""Language models beside transformers: logits, generated tokens, LoRA's steps and exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cltrain
from cltrain.checkpoint.format import read_checkpoint
from cltrain.cli import main
from cltrain.engine.graph.traversal import topological
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment
from cltrain.inference import loading
from cltrain.inference.generation import decoder
from cltrain.inference.generation.text import Completion, Sampling, Writer
from cltrain.inference.loading import load_model
from cltrain.interop.huggingface.families import Gpt2, Llama
from cltrain.nn.building import lora
from cltrain.training.plan import plan_run
from tests.engine.compare import on_target
from tests.language import KINDS, chats, save_language_model, sentences, write_chats
from tests.tiny import prepare_step

LORA = """
device: numpy
data: {source: {corpus: {path: chats.jsonl, length: 64}}, batch_size: 2, shuffle: false, validation: 0.2}
model: [pretrained: {weights: base, lora: 2, name: body}]
optimizer: {sgd: {lr: 0.1, momentum: 0}}
scheduler: constant
train: {epochs: 2}
"""
SCRATCH = """
device: numpy
data: {source: {corpus: {path: text.txt, length: 16, vocabulary: 280}}, batch_size: 16}
model: [gpt: {width: 16, depth: 1, num_heads: 2}]
optimizer: {adamw: {lr: 1.0e-2}}
train: {epochs: 3}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, image_cache):
    monkeypatch.chdir(tmp_path)
    write_chats("chats.jsonl", chats(24))
    Path("text.txt").write_text("\n".join(sentences(400)), "utf-8")
    Path("lora.yaml").write_text(LORA)
    Path("scratch.yaml").write_text(SCRATCH)


def generated(capsys, *words):
    capsys.readouterr()
    assert main(["generate", *words, "--json", "--device", "numpy"]) == 0
    return json.loads(capsys.readouterr().out)


def check_logits(torch, theirs, model, monkeypatch):
    """From a chunk and a half, from single tokens, and after going back."""
    monkeypatch.setattr(decoder, "CHUNK", 16)
    ids = np.random.default_rng(0).integers(290, size=33).tolist()
    right, ours = theirs(torch.tensor([ids])).logits[0].detach().numpy(), Writer(model).prepare(33, 0)
    for length in (30, 31, 33, 5, 1):
        np.testing.assert_allclose(ours.logits(ids[:length]), right[length - 1], atol=1e-4 * abs(right).max())
    return ours


@pytest.mark.parametrize("kind", KINDS)
def test_a_family_gives_the_logits_of_transformers_and_exports_them(torch, monkeypatch, kind):
    theirs, model = save_language_model("base", kind), load_model("hf:base", "numpy")
    check_logits(torch, theirs, model, monkeypatch)
    assert main(["export", "hf:base", "-o", "again"]) == 0
    again = type(theirs).from_pretrained("again").state_dict()
    assert all(torch.equal(again[name], each) for name, each in theirs.state_dict().items())


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "target"), [("gpt2", "native"), ("llama", "native"), ("llama", "gpu")])
def test_the_kernels_for_one_token_and_for_a_chunk_give_them_too(torch, device, monkeypatch, kind, target):
    monkeypatch.setattr(loading, "open_device", lambda _: on_target(device, target))
    theirs = save_language_model("base", kind, "bfloat16", vocab_size=384)  # It fills a CPU's panels.
    ours = check_logits(torch, theirs, load_model("hf:base"), monkeypatch)
    assert sum(x.size == 384 * 16 and x.dtype == "bfloat16" for x in ours._state.tensors.values()) == 1


def test_greedy_tokens_are_those_of_transformers_until_the_context_is_full(torch, capsys):
    theirs, writer = save_language_model("base", "llama"), Writer(load_model("hf:base", "numpy"))
    ids = writer.encode(prompt := " ".join(["the cat"] * 70))
    right = theirs.generate(torch.tensor([ids]), do_sample=False, max_length=161, eos_token_id=0)[
        0, len(ids) :
    ]
    found = generated(capsys, "hf:base", prompt, "--temperature", "0")
    assert found["tokens"] == right.tolist() and found["stop"] == "context"
    assert found["text"] == writer.language.tokens.decode(found["tokens"])
    assert main(["generate", "hf:base", prompt * 2]) == 2 and "takes 1 to 160" in capsys.readouterr().err


def test_text_comes_in_whole_characters_and_stops_at_the_end_token(monkeypatch):
    save_language_model("base", "llama")
    writer = Writer(load_model("hf:base", "numpy"))
    script = iter([*writer.encode("a 犬 née"), 0, 5])
    monkeypatch.setattr(Sampling, "draw", lambda *_: next(script))
    pieces = [*writer.pieces(writer.encode("猫"), Sampling(), result := Completion())]
    assert "".join(pieces) == result.text == "a 犬 née" and "犬" in pieces and result.stop == "end"


def test_sampling_follows_the_temperature_and_keeps_to_top_p():
    logits, draw = np.log(np.float32([0.15, 0.5, 0.05, 0.3])), np.random.default_rng(0)
    for options, shares in {
        (1, 1): [0.15, 0.5, 0.05, 0.3],
        (1, 0.75): [0, 0.625, 0, 0.375],
        (0.5, 0.8): [0, 0.735, 0, 0.265],
        (1, 0): [0, 1, 0, 0],
    }.items():
        counts = np.bincount([Sampling(1, *options).draw(logits, draw) for _ in range(2000)], minlength=4)
        np.testing.assert_allclose(counts / 2000, shares, atol=0.035)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_ten_lora_steps_on_packed_chats_follow_pytorch_on_single_ones(torch, kind):
    theirs = save_language_model("base", kind, "bfloat16")
    settings = json.loads(Path("base/config.json").read_text()) | {"embd_pdrop": 0, "attn_pdrop": 0}
    Path("base/config.json").write_text(json.dumps(settings))
    plan = plan_run(load_experiment(Path("lora.yaml"), ["data.validation=0", "train.epochs=9"]))
    step, train = prepare_step(plan.experiment), plan.dataset.splits["train"]
    weights = {
        name.removeprefix("body."): torch.tensor(x, requires_grad=lora.is_adapter(name))
        for name, x in plan.first_weights().items()
    }
    adapters, program = [x for x in weights.values() if x.requires_grad], step.compile()
    family = {"llama": Llama, "gpt2": Gpt2}[kind]
    optimizer = torch.optim.SGD(adapters, 0.1)
    assert (train.inputs["input"][:] < 0).sum() == 24 > len(train)
    for number in range(10):
        program()
        tensors = {}
        for name, x in lora.merged_weights(weights).items():
            x = (
                x.flatten(0, 1)
                if "output/kernel" in name
                else x.flatten()
                if "bias" in name
                else x.flatten(1)
                if x.ndim > 2
                else x
            )
            tensors.setdefault(family.full_key(name), []).append(
                x.T if kind == "llama" and name.endswith("kernel") else x
            )
        tensors, rows = (
            {key: torch.cat(each, -1) for key, each in tensors.items()},
            2 * (number % plan.steps_per_epoch) + np.arange(2),
        )
        losses = []
        for ids, targets in zip(train.inputs["input"][rows], train.targets["output"][rows], strict=True):
            for part in np.split(np.flatnonzero(ids), np.flatnonzero(ids < 0)[1:]):
                logits = torch.func.functional_call(
                    theirs, tensors, torch.tensor(abs(ids[part]) - 1)[None]
                ).logits[0]
                counted = targets[part] >= 0
                losses.append(
                    torch.nn.functional.cross_entropy(
                        logits[counted], torch.tensor(targets[part][counted]).long(), reduction="none"
                    )
                )
        optimizer.zero_grad()
        torch.cat(losses).mean().backward()
        optimizer.step()
    for name, x in weights.items():
        np.testing.assert_allclose(step.state[f"weights/body.{name}"], x.detach(), atol=2e-4, err_msg=name)
    assert (
        all(lora.is_adapter(name) for name in step.changing if "body." in name)
        and abs(adapters[1]).max() > 0.01
    )


def test_no_step_computes_the_gradient_of_a_frozen_kernel():
    save_language_model("base", "llama")
    step = prepare_step(load_experiment(Path("lora.yaml"), []))
    graph = topological(step.function({}, step.state.tensors).values())
    assert not {(16, 24), (24, 16), (16, 16), (16, 32)} & {x.shape for x in graph if x.op == "matmul"}


@pytest.mark.slow
def test_a_lora_run_keeps_its_base_once_resumes_and_exports(torch, capsys):
    theirs = save_language_model("base", "llama", "bfloat16")
    whole = cltrain.fit("lora.yaml", out="whole")
    cltrain.fit("lora.yaml", ["train.epochs=1"], out="run")
    shutil.rmtree("base")
    assert cltrain.fit("run/config.yaml", ["train.epochs=2"], out="run", resume=True).metrics == whole.metrics
    assert whole.metrics["val_perplexity"] == pytest.approx(np.exp(whole.metrics["val_loss"]))
    assert cltrain.load("run", device="numpy").evaluate()["loss"] == pytest.approx(whole.best["val_loss"])
    saved = read_checkpoint(Path("run/last.h5"))
    assert {str(x.dtype) for x in saved.base.weights.values()} == {"bfloat16"}
    assert "What the model writes" in Path("run/report.html").read_text()

    assert (
        main(["export", "run", "--format", "hf", "-o", "merged"])
        == main(["export", "run", "-o", "all.h5"])
        == 0
    )
    import transformers

    tokens, merged = (
        transformers.AutoTokenizer.from_pretrained("merged"),
        type(theirs).from_pretrained("merged"),
    )
    asked = tokens.apply_chat_template(chats(1)[0][:1], add_generation_prompt=True, return_tensors="pt")
    right = merged.generate(**asked, do_sample=False, max_new_tokens=8)[
        0, asked["input_ids"].shape[1] :
    ].tolist()
    options = chats(1)[0][0]["content"], "--chat", "--temperature", "0", "--max-tokens", "8"
    assert generated(capsys, "run", *options)["tokens"] == right

    content = Path("run/base.safetensors").read_bytes()
    Path("run/base.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match=r"base\.safetensors is damaged"):
        cltrain.load("run")
    shutil.rmtree("run")
    assert generated(capsys, "all.h5", *options)["tokens"] == right
    assert main(["export", "all.h5", "--format", "hf", "-o", "whole"]) == 2


def test_a_model_from_scratch_learns_and_loads_in_transformers(torch, capsys, monkeypatch):
    result = cltrain.fit("scratch.yaml", out="run")
    assert result.metrics["loss"] < 0.7 * np.log(280) and main(["export", "run"]) == 0
    theirs = pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained("run/hf").eval()
    ours, ids = Writer(load_model("run", "numpy")).prepare(16, 0), [*range(250, 266)]
    np.testing.assert_allclose(
        ours.logits(ids), theirs(torch.tensor([ids])).logits[0, -1].detach(), atol=1e-4
    )
    assert (
        generated(capsys, "run", "the", "--seed", "1")["text"]
        == generated(capsys, "run", "the", "--seed", "1")["text"]
    )
    assert main(["predict", "run", "text.txt"]) == 2 and "cltrain generate" in capsys.readouterr().err


@pytest.mark.parametrize(
    "layer",
    [
        "transformer_encoder: 2",
        "conv1d: {filters: 8, kernel_size: 3, padding: same}",
        "batch_norm",
        "layer_norm: {axis: 1}",
    ],
)
def test_a_layer_that_would_see_the_next_token_is_refused(layer):
    def plan(middle):
        return plan_run(
            load_experiment(Path("scratch.yaml"), [f"model=[embedding: 8, {middle}, dense: $outputs]"])
        )

    with pytest.raises(InputError, match="later ones that it must predict"):
        plan(layer)
    assert plan("transformer_encoder: {num_heads: 2, use_causal_mask: true}").pipeline.buckets == [{}]


def test_a_conversation_remembers_until_the_context_is_full(monkeypatch, capsys):
    save_language_model("base", "llama")
    said, prompts, encode = iter(["the cat " * 20] * 4 + [""]), [], Writer.encode
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: next(said))
    monkeypatch.setattr(Writer, "encode", lambda self, x: prompts.append(len(x)) or encode(self, x))
    assert main(["generate", "hf:base", "--chat", "--max-tokens", "2", "--device", "numpy"]) == 0
    assert prompts == [1, 3, 3, 3] and "forgets the oldest turn" in capsys.readouterr().err


@pytest.mark.parametrize("data", ["chats.jsonl", "text.txt"])
def test_init_recognises_a_corpus(data):
    assert main(["init", data, "-o", "new.yaml"]) == 0
    assert (
        plan_run(load_experiment(Path("new.yaml"), [])).pipeline.tasks["output"].type_name == "language_model"
    )


def test_one_sample_of_many_tokens_can_beat_the_baseline():
    task = plan_run(load_experiment(Path("scratch.yaml"), ["data.source.length=128"])).pipeline.tasks[
        "output"
    ]
    found = [
        task.beats({"loss": x, "perplexity": np.exp(x)}, {"loss": 7, "perplexity": np.exp(7)}, 1)
        for x in (1, 6.9)
    ]
    assert found == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["seed=5", "data.validation=0.5"])
def test_chats_that_an_earlier_model_trained_on_do_not_validate(change):
    def held_out(config, *overrides):
        ids = (
            plan_run(load_experiment(Path(config), overrides)).dataset.splits["validation"].inputs["input"][:]
        )
        return {tuple(x[x != 0]) for row in ids for x in np.split(row, np.flatnonzero(row < 0)[1:])}

    save_language_model("base", "llama")
    cltrain.fit("lora.yaml", ["train.epochs=1"], out="run")
    assert held_out("lora.yaml", "train.init_from=run", change, "data.source.length=70") == held_out(
        "lora.yaml"
    )
    later = cltrain.fit("lora.yaml", ["train.epochs=1", "train.init_from=run", change], out="later")
    assert cltrain.load("later", device="numpy").evaluate()["loss"] == pytest.approx(later.best["val_loss"])


@pytest.mark.slow
@pytest.mark.parametrize("rank", [2, 3, "null"])
def test_training_on_from_adapters_keeps_what_they_learned(rank):
    save_language_model("base", "llama")
    first = cltrain.fit("lora.yaml", out="run").best["val_loss"]
    changes = ["train.init_from=run", f"model.body.lora={rank}", "optimizer.lr=1e-12", "train.epochs=1"]
    later = cltrain.fit("lora.yaml", changes, out="later")
    assert later.best["val_loss"] == pytest.approx(first, rel=1e-5)


def test_an_export_never_replaces_the_folder_that_the_run_started_from(capsys):
    save_language_model("first", "llama")
    assert main(["export", "hf:first", "-o", "base"]) == 0
    cltrain.fit("lora.yaml", ["train.epochs=1"], out="run")
    assert main(["export", "run", "-o", "base"]) == 2 and "started from" in capsys.readouterr().err
