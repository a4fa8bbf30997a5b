"""Encoders and decoders of transformers models, whose caches are named tensors."""

import numpy as np
import onnx
import pytest
from support.frameworks import assert_close, library
from support.generators import CONFIGS, tiny
from support.graphs import write_onnx

import cotenant
from cotenant.backends.tensorrt.builder import EngineRecipe
from cotenant.cli import main
from cotenant.graph.nodes import module_of
from cotenant.models.model import residency_of
from cotenant.models.steps import Steps

torch = library("torch")

TOKENS = np.array([[3, 1, 4, 1, 5, 9, 2, 6]])  # as many as the models have positions


def source_for(module):
    if module.main_input_name == "input_features":
        return {"input_features": torch.linspace(-1, 1, 40).reshape(1, 4, 10)}
    return {"input_ids": torch.tensor([[5, 7, 0]]), "attention_mask": torch.tensor([[1, 1, 0]])}


def logits_at_once(module, tokens=TOKENS):
    inputs = {"input_ids": torch.tensor(tokens)}
    if module.config.is_encoder_decoder:
        inputs = {**source_for(module), "decoder_input_ids": torch.tensor(tokens)}
    return module(**inputs).logits.detach().numpy()


def encoded(module):
    if not module.config.is_encoder_decoder:
        return {}
    return cotenant.load(module, part="encoder", device="cpu")(source_for(module))


def logits_by_steps(steps, ends=(1, 4, 5, 6, 7, 8)):
    return np.concatenate([steps(TOKENS[:, steps.length : end])["logits"] for end in ends], axis=1)


def padded_steps(decoder, inputs):
    """As with a CUDA graph, which the CPU has not."""
    return Steps(decoder, residency_of(decoder), inputs, {}, prefers_fixed_shapes=True)


@pytest.fixture(scope="session")
def whisper():
    return tiny("WhisperForConditionalGeneration")


@pytest.fixture(scope="session")
def decoder_file(whisper, tmp_path_factory):
    library("onnxscript")
    path = tmp_path_factory.mktemp("whisper") / "decoder.onnx"
    return cotenant.build(whisper, path, part="decoder").path


@pytest.mark.parametrize("architecture", CONFIGS)
def test_steps_give_the_logits_of_one_call(architecture, device):
    module = tiny(architecture)
    decoder, shared = cotenant.load(module, part="decoder", device=device), encoded(module)
    assert_close(logits_by_steps(decoder.steps(shared)), logits_at_once(module))
    assert_close(logits_by_steps(padded_steps(decoder, shared)), logits_at_once(module))


def test_an_export_takes_every_length_and_no_more(whisper, decoder_file, device):
    decoder = cotenant.load(decoder_file, device=device, backend="onnxruntime")
    for steps in decoder.steps(encoded(whisper)), padded_steps(decoder, encoded(whisper)):
        assert_close(logits_by_steps(steps), logits_at_once(whisper))
        with pytest.raises(cotenant.InputError, match="room for 8 tokens"):
            steps(TOKENS[:, :1])


def test_a_step_of_too_many_tokens_is_refused_before_it_runs(whisper):
    steps = cotenant.load(whisper, part="decoder", device="cpu").steps(encoded(whisper))
    steps(TOKENS[:, :5])
    with pytest.raises(cotenant.InputError, match="would make 10"):
        steps(TOKENS[:, :5])
    assert_close(steps(TOKENS[:, 5:])["logits"], logits_at_once(whisper)[:, 5:])


def test_layers_have_the_paths_of_the_users_own_modules(whisper, decoder_file):
    own = {name for name, _ in whisper.named_modules()}
    exported = set(map(module_of, onnx.load(decoder_file).graph.node))
    decoder = cotenant.load(whisper, part="decoder", device="cpu")
    report = cotenant.profile(decoder, warm_up_seconds=0, duration_seconds=0, iterations=1)
    timed = {layer.name.rpartition("/")[0] for layer in report.profiles[0].layers}
    assert {"proj_out"} < exported <= own
    assert {"proj_out"} < timed <= own
    assert torch.__path__[0].encode() not in decoder_file.read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_one_engine_serves_every_length(whisper, decoder_file, cuda_graph, monkeypatch):
    decoder = cotenant.load(decoder_file, backend="tensorrt", cuda_graph=cuda_graph)
    monkeypatch.delattr(EngineRecipe, "build")
    for ends in range(1, 9), (1, 4, 5, 6, 7, 8):
        assert_close(
            logits_by_steps(decoder.steps(encoded(whisper)), ends), logits_at_once(whisper)
        )
    assert "without a CUDA graph" not in decoder.placement.reason


def test_an_engine_is_built_for_the_stated_ranges(decoder_file, tmp_path):
    library("tensorrt_rtx")
    shapes = cotenant.build(decoder_file, tmp_path / "decoder.engine").shapes
    assert str(shapes["past_0_value"]) == "[1, 2, 0, 4] to [1, 2, 7, 4]"
    assert str(shapes["input_ids"]) == "[1, 1] to [1, 8]"


@pytest.mark.parametrize("length", [0, 7])
def test_the_tools_take_patterns_and_an_empty_cache(decoder_file, length):
    options = {"shapes": {"past*": (1, 2, length, 4)}, "duration_seconds": 0, "warm_up_seconds": 0}
    (found,) = cotenant.profile(decoder_file, device="cpu", layers=False, **options).profiles
    assert found.outputs["present_0_key"].shape == (1, 2, length + 1, 4)


def test_the_commands_take_patterns_and_name_dimensions(decoder_file, capsys):
    flags = ["--device=cpu", "--duration=0", "--warmUp=0"]
    assert main(["profile", str(decoder_file), "--shapes", "past*:1x2x0x4", *flags]) == 0
    assert main(["profile", str(decoder_file), "--shapes", "pest*:1x2x0x4", *flags]) != 0
    assert "'pest*'" in capsys.readouterr().err
    assert main(["inspect", str(decoder_file), "--device=cpu"]) == 0
    assert "past_0_key: float32 [1, 2, past, 4]" in capsys.readouterr().out


def test_the_whole_model_needs_no_example_and_gives_its_cache(whisper):
    whole = cotenant.load(whisper, device="cpu")
    assert [spec.name for spec in whole.inputs] == ["input_features", "decoder_input_ids"]
    outputs = whole({**source_for(whisper), "decoder_input_ids": torch.tensor(TOKENS[:, :3])})
    del outputs["logits"], outputs["encoder_last_hidden_state"]
    first = {name.replace("present", "past"): array for name, array in outputs.items()}
    decoder = cotenant.load(whisper, part="decoder", device="cpu")
    for steps in decoder.steps(first), padded_steps(decoder, first):
        assert_close(logits_by_steps(steps, (4, 5, 8)), logits_at_once(whisper)[:, 3:])


@pytest.mark.parametrize(("name", "count"), [("Bart", 1), ("T5", 2)])
def test_a_whole_text_model_takes_decoder_ids_only_if_it_must(name, count):
    whole = cotenant.load(tiny(f"{name}ForConditionalGeneration"), device="cpu")
    assert len(whole.inputs) == count
    assert whole({spec.name: TOKENS for spec in whole.inputs})["logits"].shape == (1, 8, 11)


def test_a_cache_with_optimums_names_is_carried(tmp_path, device):
    text = """g (float[n,1] x, float[n,t] "past_key_values.0.key")
        => (float[n,1] total, float[n,u] "present.0.key") {
        "present.0.key" = Concat<axis = 1>("past_key_values.0.key", x)
        total = ReduceSum("present.0.key", axes)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, axes=np.array([1]))
    steps = cotenant.load(path, device=device, backend="onnxruntime").steps()
    totals = [steps(np.float32([[1], [10]]))["total"].ravel().tolist() for _ in range(3)]
    assert (totals, steps.length) == ([[1, 10], [2, 20], [3, 30]], 3)


def test_rows_of_several_lengths_are_padded_on_the_left():
    module = tiny("GPT2LMHeadModel")
    shapes = {"input_ids": ((1, 1), (2, 1), (2, 8))}
    decoder = cotenant.load(module, part="decoder", device="cpu", shapes=shapes)
    steps = decoder.steps({"left_padding": np.array([0, 2])})
    steps(np.array([[3, 1, 4], [0, 0, 3]]))
    logits = steps(np.array([[1], [1]]))["logits"][:, 0]
    assert_close(logits, logits_at_once(module)[0, [3, 1]])


def test_a_cache_in_the_example_is_taken_whole_or_by_name():
    module, ids = tiny("GPT2LMHeadModel"), torch.tensor(TOKENS)
    returned = module(ids[:, :2], use_cache=True)
    keyword = next(key for key in returned if key != "logits")  # which transformers has renamed
    example = {"input_ids": ids[:, 2:3], keyword: returned[keyword], "use_cache": True}
    model = cotenant.load(module, device="cpu", example_inputs=example)
    assert str(model.inputs[1]) == "past_0_key: float32 [?, 2, ?, 4]"
    outputs = model({"input_ids": ids[:, 2:3], keyword: returned[keyword]})
    assert_close(outputs["logits"].numpy(), logits_at_once(module)[:, 2:3])
    assert returned[keyword].get_seq_length() == 2
    assert_close(logits_by_steps(model.steps(), range(1, 9)), logits_at_once(module))


@pytest.mark.parametrize(
    ("make", "part", "message"),
    [
        (lambda: torch.nn.Linear(2, 2), "decoder", "Linear is not one"),
        (lambda: tiny("GPT2LMHeadModel"), "encoder", "has no encoder"),
        (lambda: tiny("GPT2LMHeadModel"), "decodre", "decoder"),
    ],
)
def test_a_part_that_is_not_there_is_refused(make, part, message):
    with pytest.raises(cotenant.UsageError, match=message):
        cotenant.load(make(), part=part, device="cpu")
