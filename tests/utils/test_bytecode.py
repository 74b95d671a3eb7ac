from ding_like.utils.bytecode import closure_of, identity_of, read_code, variables_of

SCALE, UNUSED = 2, 3


def shape(ctx, record, bonus=1, *, clip=5):
    ctx.count += 1
    record.total = SCALE * ctx.reward
    ctx.level = max(ctx.level, 0)
    return [helper(ctx.info[key]) for key in ("cost", "speed")], record  # noqa: F821


def test_a_summary_covers_inner_code_and_lists_only_writes_as_stores():
    code = read_code(shape)
    assert code.parameters == ("ctx", "record", "bonus")
    assert code.stores == {("ctx", "count"), ("record", "total"), ("ctx", "level")}
    assert code.globals == ("SCALE", "max", "helper")
    assert code.texts >= {"cost", "speed"} and code.names >= {"info", "helper", "total"}
    assert "record" in code.used_whole and "ctx" not in code.used_whole


def test_an_assignment_says_how_its_value_is_made():
    # The attribute, then arithmetic, a call, and whether it reads itself.
    assert read_code(shape).assignments == (
        ("count", True, False, True),
        ("total", True, False, False),
        ("level", False, True, True),
    )


def test_variables_are_defaults_closure_and_the_globals_that_are_read():
    def inner():
        return early, late

    early = 7
    assert closure_of(inner) == {"early": 7}
    late = 8
    assert variables_of(inner) == {"early": 7, "late": 8}
    assert variables_of(shape) == {"bonus": 1, "clip": 5, "SCALE": 2}


def test_lambdas_differ_by_their_code_and_not_by_their_line():
    one, ten = (lambda: 1), (lambda: 10)
    also_one = [lambda: 1][0]
    assert identity_of(one) == identity_of(also_one) != identity_of(ten)
