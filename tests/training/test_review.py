import pytest

from cltrain.errors import InputError
from cltrain.training.checking import check_config
from tests.tiny import write_tiny


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["scheduler={cosine: {min_lr: 0.1}}"], "min_lr: expected at most the optimizer's lr, 0.01"),
        (["scheduler=step"], "found neither"),
        (["scheduler={step: {step_size: 1, milestones: [2]}}"], "found both"),
        (["scheduler={linear: {warmup_epochs: 1, warmup_steps: 2}}"], "Keep one"),
        (["scheduler={one_cycle: {max_lr: 1}}"], "the optimizer's 'lr'"),
        (["scheduler=ReduceLROnPlateau"], "Did you mean 'plateau'"),
        (["model=[dense: {units: 3, trainable: {from_epoch: 2}}]"], "no layer trains in epoch 1"),
        (["model.0.trainable=false", "optimizer.groups={dense_1: {lr: 1}}"], "matches no trainable layer"),
        (["train.ema=1"], "below 1"),
        (["clip_norm=1"], "write 'train.clip_norm'"),
        (["train.clip_norm=0"], "above 0"),
        (["train.early_stopping=true"], "the number of epochs to wait"),
        (["train.early_stopping=0"], "above 0"),
        (["train.early_stopping={patience: 2, monitor: loss}"], "belongs under 'train'"),
    ],
)
def test_errors(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        check_config(write_tiny(tmp_path), overrides)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scheduler={cosine: 4}", "during the warm-up"),
        ("scheduler={step: 3}", "its first cut comes after epoch 3"),
        ("scheduler=plateau", "it waits for 10 epochs"),
        ("train.accumulate=6", "only 5 batches"),
        ("train.early_stopping=2", "it never stops the run"),
        ("model.0.trainable={from_epoch: 4}", "stay frozen"),
        ("scheduler={step: 2}", None),
        ("scheduler={plateau: 0}", None),
        ("scheduler={cosine: 3}", None),
        ("train.early_stopping=1", None),
    ],
)
def test_a_run_too_short_for_an_option_warns(tmp_path, caplog, override, message):
    check_config(write_tiny(tmp_path), [override])
    assert message in caplog.text if message else not caplog.text
