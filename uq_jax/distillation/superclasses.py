"""Groups of related classes, for the data sets that we know by their class names."""

from collections.abc import Sequence

# Fashion-MNIST has no superclasses of its own. These are ours.
_FASHION_MNIST = (
    "T-shirt/top, Pullover, Coat, Shirt",
    "Sandal, Sneaker, Ankle boot",
    "Trouser",
    "Dress",
    "Bag",
)
# The coarse labels of Krizhevsky (2009).
_CIFAR_100 = (
    "beaver, dolphin, otter, seal, whale",
    "aquarium_fish, flatfish, ray, shark, trout",
    "orchid, poppy, rose, sunflower, tulip",
    "bottle, bowl, can, cup, plate",
    "apple, mushroom, orange, pear, sweet_pepper",
    "clock, keyboard, lamp, telephone, television",
    "bed, chair, couch, table, wardrobe",
    "bee, beetle, butterfly, caterpillar, cockroach",
    "bear, leopard, lion, tiger, wolf",
    "bridge, castle, house, road, skyscraper",
    "cloud, forest, mountain, plain, sea",
    "camel, cattle, chimpanzee, elephant, kangaroo",
    "fox, porcupine, possum, raccoon, skunk",
    "crab, lobster, snail, spider, worm",
    "baby, boy, girl, man, woman",
    "crocodile, dinosaur, lizard, snake, turtle",
    "hamster, mouse, rabbit, shrew, squirrel",
    "maple_tree, oak_tree, palm_tree, pine_tree, willow_tree",
    "bicycle, bus, motorcycle, pickup_truck, train",
    "lawn_mower, rocket, streetcar, tank, tractor",
)


def known_superclasses(class_names: Sequence[str]) -> tuple[int, ...]:
    """Each class's superclass, or nothing for another data set."""
    for groups in (_FASHION_MNIST, _CIFAR_100):
        group_of = {name: index for index, group in enumerate(groups) for name in group.split(", ")}
        if set(class_names) == set(group_of):
            return tuple(group_of[name] for name in class_names)
    return ()
