from cltrain.spec.component import all_components
from cltrain.spec.schema import description, option_description
from docs.reference.generate import FOLDER, SECTIONS, pages


def test_the_pages_are_fresh():
    written = {page.name: page.read_text(encoding="utf-8") for page in FOLDER.glob("*.md")}
    assert written == pages(), "run `python -m docs.reference.generate`"


def test_every_component_and_option_is_described():
    ours = [each for each in all_components() if each.__module__.startswith("cltrain.")]
    lacking = [each.__name__ for each in ours if not description(each)]
    for owner in (*ours, *SECTIONS.values()):
        lacking += [
            f"{owner.__name__}.{name}" for name in owner.option_names() if not option_description(owner, name)
        ]
    assert not lacking
