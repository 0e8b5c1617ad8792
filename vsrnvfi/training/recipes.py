"""Training configurations. Every recipe uses the same model class and the same training loop."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from vsrnvfi.model.architecture import Architecture

BUDGETS = "minutes", "steps", "epochs"


@dataclass(frozen=True)
class Recipe:
    """A training configuration. Checkpoints store its fields, so the default of a new field must change nothing."""

    architecture: Architecture = field(
        default_factory=lambda: Architecture(
            stretch=True,
            camera=True,
            despeckle=True,
            sharpening=0.05,
            completion_widths=(16, 24, 32),
            fusion_widths=(32, 48),
        )
    )
    dataset: Literal["videos", "gopro", "x4k", "vimeo"] = "videos"
    start: Literal["random", "shipped"] = "random"
    """The initial weights when no weights file is given."""
    part: Literal["flow", "whole"] = "whole"
    """`flow` trains the flow network alone, against the ground-truth flow of synthetic scenes."""
    frozen: Literal["flow", "flow.rescue"] | None = None
    """The module that is not trained. `flow.rescue` is the sparse global matching, which degrades in long runs
    because small fast objects are rare in footage."""

    steps: int | None = None
    epochs: int | None = None
    minutes: float | None = None
    """Exactly one of `steps`, `epochs` and `minutes` is the training budget."""
    batch: int = 6
    """The batch size, summed over all processes."""
    patch: int = 192
    """The width and height of a training crop, in pixels."""
    seed: int = 0
    validation_samples: int = 96
    mixed_precision: bool = True
    """Use bfloat16 for the convolutions, if the hardware has it."""

    optimiser: Literal["soap", "adamw"] = "soap"
    learning_rate: float = 2e-3
    final_learning_rate: float = 2e-5
    warmup_steps: int = 100
    weight_decay: float = 0.03
    average: float = 0.997
    """The decay of the exponential moving average (EMA) of the weights, which is saved. 0 disables the EMA."""

    epsilon: float = 4e-4
    """Equation 19's ε, for RGB in [-1, 1]. A large value keeps static scenes from dominating the gradient."""
    alpha: float = 0.02
    """The weight of the residual loss, which is equation 19's second term."""
    absolute_share: float = 0.5
    """The weight of the L1 error in equation 19's first term. It rewards blur less than the L2 error does."""
    sharpness_weight: float = 1.25
    speckle_weight: float = 0.0
    """The weight of the loss on fine detail that fusion adds and the target does not have."""
    flow_weight: float = 0.5
    static_weight: float = 0.0
    """The weight of the loss that makes bars and opaque overlays exact."""

    generated_share: float = 1 / 3
    """The fraction of samples that are synthetic scenes."""
    missing_share: float = 0.12
    """The probability that an outer frame is marked as missing, as at a scene change."""
    camera_faults: bool = True
    """Enables degradations: noise, sharpening, fades, flashes, unstated dropped frames and any hue rotation."""
    graphics_fraction: float = 0.0
    """The fraction of samples with text, bars, wires, particles or cartoon shapes."""
    graphics_flow_weight: float = 0.0
    """The weight of the flow loss on moving graphics, relative to the other flow losses."""
    compression_fraction: float = 0.0
    """The fraction of samples whose inputs have compression artefacts."""
    grain_fraction: float = 0.0
    """The fraction of samples whose inputs have film grain."""
    two_frame_fraction: float = 0.0
    """The fraction of samples without both outer frames, if that is above the `missing_share / 2` that always are."""
    downscaled_step_fraction: float = 0.0
    """The fraction of steps that run at twice the architecture's `reduction`, on crops of 1.25 times `patch`."""
    motion_variations: bool = False
    """Enables still windows, timing jitter, and synthetic scenes that are slow, rigid, jittery or on twos."""

    def is_trainable(self, parameter_name: str) -> bool:
        is_selected = self.part == "whole" or parameter_name.startswith("flow.")
        return is_selected and not (self.frozen and parameter_name.startswith(f"{self.frozen}."))


_PAPER = Recipe(
    architecture=Architecture(
        flow="raft",
        reduction=1,
        max_area=None,
        context=32,
        confidence_widths=(48, 96),
        refinement_widths=(64, 112, 176),
        range_widths=(96, 160, 288),
        null_widths=(48, 80, 128),
        line=False,
    ),
    epochs=120,
    batch=32,
    patch=512,
    optimiser="adamw",
    learning_rate=5e-4,
    final_learning_rate=1e-6,
    warmup_steps=2000,
    weight_decay=1e-3,
    average=0.0,
    epsilon=1e-8,
    absolute_share=0.0,
    sharpness_weight=0.0,
    flow_weight=0.0,
    generated_share=0.0,
    missing_share=0.0,
    camera_faults=False,
)

_GENERAL_VIDEO = Recipe(
    frozen="flow.rescue",
    speckle_weight=0.3,
    static_weight=4.0,
    graphics_fraction=0.4,
    graphics_flow_weight=1.0,
    compression_fraction=0.2,
    grain_fraction=0.15,
    two_frame_fraction=0.12,
    downscaled_step_fraction=0.4,
    motion_variations=True,
)

RECIPES = {
    "gopro": replace(_PAPER, dataset="gopro"),
    "x4k": replace(_PAPER, dataset="x4k"),
    "vimeo": replace(_PAPER, dataset="vimeo", epochs=200, batch=48, patch=256),
    "flow": Recipe(part="flow", minutes=15, generated_share=1.0, learning_rate=4e-3, final_learning_rate=1e-3),
    "shipped": replace(_GENERAL_VIDEO, minutes=120),
    "finetune": replace(
        _GENERAL_VIDEO, start="shipped", minutes=30, learning_rate=3e-4, warmup_steps=20, generated_share=0.125
    ),
}


def apply_settings(recipe: Recipe, settings: list[str]) -> Recipe:
    """Return `recipe` with each `name=value` of `settings` applied to it or to its architecture, and validate it."""
    fields: dict[str, Any] = asdict(recipe)
    for setting in settings:
        name, _, text = setting.partition("=")
        target_fields = fields["architecture"] if name in fields["architecture"] else fields
        if name not in target_fields or name == "architecture":
            names = sorted({*fields, *fields["architecture"]} - {"architecture"})
            raise ValueError(f"unknown setting {name!r}; the settings are {', '.join(names)}")
        if name in BUDGETS:
            fields |= dict.fromkeys(BUDGETS)
        target_fields[name] = (
            text.replace(",", " ").split() if name.endswith("_widths") else None if text == "none" else text
        )
    try:
        recipe = TypeAdapter(Recipe).validate_python(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, detail['loc']))}={detail['input']}: {detail['msg']}") from None
    for name in ("batch", "patch", "validation_samples", *BUDGETS):
        if (value := getattr(recipe, name)) is not None and not value > 0:
            raise ValueError(f"{name} must be positive, not {value}")
    if recipe.patch % (2 * recipe.architecture.reduction):
        raise ValueError(f"patch must be a multiple of {2 * recipe.architecture.reduction}, not {recipe.patch}")
    for name, value in vars(recipe).items():
        if name.endswith(("_fraction", "_share")) and not 0 <= value <= 1:
            raise ValueError(f"{name} must be from 0 to 1, not {value}")
    for name in ("generated_share", "graphics_fraction", "downscaled_step_fraction", "motion_variations"):
        if getattr(recipe, name) and recipe.dataset != "videos":
            raise ValueError(f"{name}={getattr(recipe, name)} needs dataset=videos, not {recipe.dataset}")
    if recipe.part == "flow" and (recipe.generated_share != 1 or recipe.architecture.flow != "pyramid"):
        raise ValueError("part=flow needs generated_share=1 and flow=pyramid")
    return recipe
