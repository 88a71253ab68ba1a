"""``bayesmix segment``."""

from pathlib import Path
from typing import Annotated

import typer

from bayesmix.cli.options import Out, Overwrite, Seed
from bayesmix.io.outputs import output_folder

_FILES = (
    "labels.tif",
    "regions.csv",
    "mean_colors.png",
    "boundaries.png",
    "uncertainty.tif",
    "uncertainty.png",
)
_FEATURES_HELP = "Any of intensity, color, texture and position, with weights if wanted: color,position=0.3."


def segment(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="A PNG, JPEG or TIFF file.")],
    clusters: Annotated[
        int, typer.Option("--clusters", "-k", metavar="K", min=1, max=1000, help="The kinds of pixel.")
    ],
    out: Out,
    min_size: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="The fewest pixels in a region. Default: 1 in 2,000 of all."),
    ] = None,
    features: Annotated[str, typer.Option(metavar="LIST", help=_FEATURES_HELP)] = "color",
    method: Annotated[
        str, typer.Option(metavar="NAME", help="kmeans, or gaussian, which also maps the uncertainty.")
    ] = "kmeans",
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Cut an image into connected regions.

    Pixels that are wholly transparent or NaN are left out, as region 0.
    """
    with output_folder(out, _FILES, inputs=[image], overwrite=overwrite) as folder:
        from bayesmix.io import images
        from bayesmix.io.results import write_csv
        from bayesmix.runtime.threads import parallel_map
        from bayesmix.segmentation import painting
        from bayesmix.segmentation.regions import segment as find_regions

        weights, gaussian = _weights(features), method.lower() == "gaussian"
        pixels = images.read_image(image)
        blank = images.blank_pixels(pixels)
        if blank.all():
            raise ValueError(f"Every pixel of {image} is transparent or NaN, so there is nothing to segment.")
        found = find_regions(
            pixels,
            clusters,
            weights,
            min_size,
            blank,
            method=method,
            return_uncertainty=gaussian,
            random_state=seed,
        )
        regions = found[0] if gaussian else found
        table = painting.region_table(pixels, regions)
        write_csv(table, folder / "regions.csv")
        pictures = {
            "boundaries.png": lambda: painting.outlined_picture(pixels, regions),
            "mean_colors.png": lambda: painting.mean_picture(pixels, regions),
            "labels.tif": lambda: regions,
        }
        if gaussian:
            from bayesmix.plots import pixel_uncertainty, style

            pictures["uncertainty.tif"] = lambda: found[1].astype("float32")
            style.save(pixel_uncertainty(found[1]), folder / "uncertainty.png")
        parallel_map(lambda name: images.write_image(pictures[name](), folder / name), list(pictures))
        written = [name for name in _FILES if (folder / name).exists()]

    sizes, (height, width) = table["pixels"], regions.shape
    print(
        f"{image.name}: {width:,} wide and {height:,} high, in {len(table):,} region{'s' * (len(table) > 1)}"
    )
    print(f"Pixels in a region: least {sizes.min():,}, median {sizes.median():,.0f}, most {sizes.max():,}")
    if blank.any():
        print(f"Left out as transparent or NaN: {blank.sum():,} pixels")
    print(f"Wrote to {out}: {', '.join(written)}")


def _weights(text: str) -> dict[str, float]:
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    try:
        return {name.strip(): float(weight) if sign else 1.0 for name, sign, weight in parts}
    except ValueError:
        raise ValueError(f"--features takes a list such as color,position=0.3, not {text!r}.") from None
