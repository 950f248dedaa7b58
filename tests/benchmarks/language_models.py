"""Language models beside transformers and PyTorch.

python -m tests.benchmarks.language_models parity NAME      logits and 40 greedy tokens, on real weights
python -m tests.benchmarks.language_models speed NAME       tokens a second; also random:smollm2, random:gpt2
python -m tests.benchmarks.language_models llama_cpp BENCH  llama-bench on SmolLM2's sizes; needs gguf
python -m tests.benchmarks.language_models memory           LoRA on a Llama of a billion random weights
python -m tests.benchmarks.language_models scratch FILE     the recipe shakespeare, and the same in PyTorch
python -m tests.benchmarks.language_models chat             the recipe chat_format, on generated chats
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import torch
import transformers

import cltrain
from cltrain.engine import open_device
from cltrain.experiment.config import load_experiment
from cltrain.inference.generation.text import Sampling, Writer
from cltrain.inference.loading import load_model
from cltrain.interop.huggingface.language import train_language
from cltrain.training.plan import plan_run
from cltrain.training.step import TrainingStep
from tests.benchmarks.stages import ROOT
from tests.language import orders, sentences, write_chats

PROMPT = (
    "The quickest way to learn a new language, according to most of the teachers whom I have asked, is to"
)
_KEYS = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
LLAMAS = {"smollm2": (49152, 576, 1536, 30, 9, 3), "billion": (128256, 2048, 8192, 16, 32, 8)}


def random_model(name, folder):
    sizes = dict(zip(_KEYS.split(), LLAMAS[name], strict=True)) if name in LLAMAS else {}
    config = transformers.AutoConfig.for_model("llama" if sizes else name, tie_word_embeddings=True, **sizes)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16 if sizes else torch.float32
        )
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(
        train_language([PROMPT, *sentences(99)] * 9, 400, 1).tokenizer, "utf-8"
    )
    return str(folder)


def reference(name, device="cpu", dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).eval()


def parity(options, work):
    writer, theirs = Writer(load_model(f"hf:{options.name}", options.device)), reference(options.name)
    ids = writer.encode(PROMPT)
    assert ids == transformers.AutoTokenizer.from_pretrained(options.name)(PROMPT).input_ids
    ours = writer.complete(ids, Sampling(40, temperature=0)).tokens
    right = theirs.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=40)[0, len(ids) :].tolist()
    with torch.no_grad():
        logits = theirs(torch.tensor([whole := ids + right])).logits[0].numpy()
    decoder = writer.prepare(len(whole), 0)
    error = (
        max(abs(decoder.logits(whole[: n + 1]) - x).max() for n, x in enumerate(logits)) / abs(logits).max()
    )
    print(f"logits differ by {error:.1e} of the largest; the same {len(right)} tokens: {ours == right}")


def speed(options, work, new=100):
    name = random_model(options.name[7:], work) if options.name.startswith("random:") else options.name
    writer = Writer(model := load_model(f"hf:{name}", options.device))
    writer.language, ids = writer.language.model_copy(update={"ends": ()}), writer.encode(PROMPT)
    on = "cuda" if model.device.kind == "gpu" else "cpu"
    theirs = {"float32": reference(name, on)} | (
        {"bf16": reference(name, on, torch.bfloat16)} if on == "cuda" else {}
    )
    rates = {side: [] for side in ("cltrain", *theirs)}
    for turn in range(4):
        prompt = [turn + 1, *ids]  # Another start, so that nothing is in the cache.
        rates["cltrain"].append(new / writer.complete(prompt, Sampling(new, temperature=0)).seconds)
        for side, each in theirs.items():
            began = time.perf_counter()
            each.generate(
                torch.tensor([prompt], device=on), do_sample=False, min_new_tokens=new, max_new_tokens=new
            ).cpu()
            rates[side].append(new / (time.perf_counter() - began))
    ours, *others = (statistics.median(each[1:]) for each in rates.values())
    read = writer.prepare(1, 1)._state.nbytes * ours / 1e9
    print(f"{options.name} on {model.device.name}: {ours:.1f} tokens/s, reading {read:.1f} GB/s")
    for side, rate in zip(theirs, others, strict=True):
        print(f"  {ours / rate:.2f} times transformers' {rate:.1f} in {side}")


def llama_cpp(options, work):
    import gguf

    vocabulary, width, hidden, depth, heads, groups = LLAMAS["smollm2"]
    file, shared = gguf.GGUFWriter(work / "m.gguf", "llama"), width // heads * groups
    file.add_tokenizer_model("none")
    file.add_layer_norm_rms_eps(1e-5)
    keys = (
        "vocab_size embedding_length feed_forward_length block_count head_count head_count_kv context_length"
    )
    for key, size in zip(keys.split(), (*LLAMAS["smollm2"], 2048), strict=True):
        getattr(file, f"add_{key}")(size)
    block = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, hidden)}
    rows = {"attn_q": width, "attn_k": shared, "attn_v": shared, "attn_output": width}
    block |= {name: (n, width) for name, n in (rows | {"ffn_gate": hidden, "ffn_up": hidden}).items()}
    shapes = {f"blk.{n}.{name}": shape for n in range(depth) for name, shape in block.items()}
    for name, shape in (shapes | {"token_embd": (vocabulary, width), "output_norm": (width,)}).items():
        kind = gguf.GGMLQuantizationType["BF16" if len(shape) > 1 else "F32"]
        values = gguf.quantize(0.02 * torch.randn(shape).numpy(), kind)
        file.add_tensor(f"{name}.weight", values, raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    threads = str(torch.get_num_threads())
    subprocess.run([options.name, "-m", work / "m.gguf", "-p", "0", "-n", "100", "-t", threads], check=True)
    gigabyte = torch.ones(250_000_000)
    print(f"summing a gigabyte reads {1 / min(timeit.repeat(gigabyte.sum, number=1)):.1f} GB/s")


def memory(options, work):
    (work / "text.txt").write_text("\n".join(sentences(2000)), "utf-8")
    data = {"source": {"corpus": {"path": "text.txt", "length": 512}}, "batch_size": 1}
    model = [{"pretrained": {"weights": random_model("billion", work), "lora": 8}}]
    (work / "c.yaml").write_text(json.dumps({"data": data, "model": model, "optimizer": "adamw"}))
    step = TrainingStep(plan_run(load_experiment(work / "c.yaml", [])), open_device(options.device))
    with step.state.compiling():
        program, _validation = step.compile(), step.compile_validation()
    for _ in range(2):
        began = time.perf_counter()
        [program() for _ in range(5)]
        loss = step.totals.read()["loss"]
    print(
        f"{step.state.held_bytes / 1e9:.2f} GB, loss {loss:.2f}, {(time.perf_counter() - began) * 200:.1f} ms"
    )


def scratch(options, work):
    changes = [f"data.source.path={Path(options.name).resolve()}", f"device={options.device}"]
    result = cltrain.fit(ROOT / "recipes/shakespeare.yaml", changes, out=work / "run")
    print(f"cltrain: validation loss {result.best['val_loss']:.4f} in {result.seconds:.0f} s")
    print(Writer(ours := load_model(result.run, options.device)).complete([42], Sampling(60, seed=0)).text)
    plan, on = plan_run(ours.experiment), "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.AutoConfig.from_pretrained(cltrain.load(result.run).export(), attn_pdrop=0)
    model, rule = transformers.AutoModelForCausalLM.from_config(config).to(on), plan.experiment.optimizer
    groups = [
        {
            "params": [x for x in model.parameters() if (x.ndim > 1) == decays],
            "weight_decay": rule.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    optimizer, best = torch.optim.AdamW(groups, rule.lr), math.inf
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 100, plan.total_steps)
    train, held_out = (
        (
            torch.tensor(x.inputs["input"][:] - 1, device=on).clamp(0),
            torch.tensor(x.targets["output"][:], device=on).long(),
        )
        for x in plan.dataset.splits.values()
    )

    def loss(ids, targets):
        return torch.nn.functional.cross_entropy(
            model(ids).logits.flatten(0, 1), targets.flatten(), ignore_index=-1
        )

    for _ in range(plan.experiment.train.epochs):
        model.train()
        for rows in torch.randperm(len(train[0])).split(plan.epochs.batch_size)[: plan.steps_per_epoch]:
            optimizer.zero_grad()
            loss(train[0][rows], train[1][rows]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            best = min(best, loss(*held_out).item())
    print(f"PyTorch: {best:.4f}; the ratio is {result.best['val_loss'] / best:.3f}")


def chat(options, work):
    chats, began = [*orders()], time.perf_counter()
    write_chats(work / "chats.jsonl", chats[:300])
    command = ["cltrain", "fit", ROOT / "recipes/chat_format.yaml", "data.source.path=chats.jsonl"]
    subprocess.run([*command, "--out", "run", "--device", options.device], cwd=work, check=True)
    print(f"fit took {time.perf_counter() - began:.0f} s")
    writer, folder = Writer(load_model(work / "run", options.device)), cltrain.load(work / "run").export()
    theirs, tokens = reference(folder), transformers.AutoTokenizer.from_pretrained(folder)
    shaped = right = same = 0
    for asked, answer in chats[300:320]:
        ours = writer.complete(writer.encode([asked]), Sampling(30, temperature=0))
        given = tokens.apply_chat_template([asked], add_generation_prompt=True, return_tensors="pt")
        found = theirs.generate(**given, do_sample=False, max_new_tokens=30)[0, given["input_ids"].shape[1] :]
        shaped += bool(re.fullmatch(r"TICKET \| item: \w+ \| count: \d+ \| to: \w+", ours.text))
        right, same = right + (ours.text == answer["content"]), same + (ours.tokens == found.tolist())
    print(f"of 20 new prompts: {shaped} in the format, {right} right, {same} the same in transformers")


def main():
    jobs = {each.__name__: each for each in (parity, speed, llama_cpp, memory, scratch, chat)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("name", nargs="?")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch_folder:
        jobs[options.job](options, Path(scratch_folder))


if __name__ == "__main__":
    main()
