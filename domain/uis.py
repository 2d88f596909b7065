"""The unlearning impact score of OrthoGrad's paper (arXiv 2503.02312). Lower is better, and 0 is ideal."""


def uis(*, original_test: float, test: float, forget: float, removes_class: bool) -> float:
    """How far the test and forget accuracies are from their ideals, as a fraction of the old model's test accuracy.

    Forgotten records should score like test records, and a removed class 0. For a class, measure both test accuracies
    on the other classes, or forgetting it counts as damage.
    """
    if original_test <= 0:
        raise ValueError(f"The old model's test accuracy is {original_test}, and UIS is a fraction of it.")
    ideal_forget = 0.0 if removes_class else original_test
    return (abs(original_test - test) + abs(ideal_forget - forget)) / (2 * original_test)
