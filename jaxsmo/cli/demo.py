"""`jaxsmo demo`."""

from argparse import Namespace

from jaxsmo import demo


def run(options: Namespace) -> None:
    if options.plot is None:
        demo.run()
        return
    from jaxsmo.cli.pictures import Picture  # with scikit-learn, which the plain demo does without

    picture = Picture(options.plot)
    from jaxsmo.plot import boundary

    boundary(demo.run(), *demo.rings("train"), ax=picture.axes)
    picture.save()
