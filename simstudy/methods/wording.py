"""Numbers and arms, as the packs' notes and reports name them."""

_ANSWERS = ("yes", "no", "y", "n", "true", "false", "t", "f")


def significant(value: float, digits: int = 3) -> str:
    """Write a number with at least so many significant digits, and a large one in full.

    Parameters
    ----------
    value
        Any number.
    digits
        How many digits to keep. Those before the decimal point are all kept.

    Returns
    -------
    str
        Such as ``0.0123`` or ``-5327``. Only a number below 0.0001, or from 10¹⁵ up, has an exponent.
    """
    text = f"{value:z.{digits}g}"
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e15 else text


def p_value_text(p: float) -> str:
    """Write a p-value for a sentence.

    Parameters
    ----------
    p
        The p-value.

    Returns
    -------
    str
        Such as ``p = 0.004`` or ``p < 0.001``.
    """
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def arm_names(column: str, labels: tuple[object, object], unlabelled: tuple[str, str]) -> tuple[str, str]:
    """Name the two values of a column of arms.

    Parameters
    ----------
    column
        The column's name.
    labels
        The user's labels of the control arm and of the treated arm.
    unlabelled
        The words to use if those are just 0 and 1.

    Returns
    -------
    tuple of str
        The labels. Codes and answers, such as 2 or "yes", say nothing alone and so follow the column's name.
    """
    if tuple(labels) in ((0, 1), ("0", "1")):
        return unlabelled
    control, treated = map(str, labels)
    if any(text.casefold() in _ANSWERS or not any(map(str.isalpha, text)) for text in (control, treated)):
        return f"{column} = {control}", f"{column} = {treated}"
    return control, treated
