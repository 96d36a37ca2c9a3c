import pytest

from defend_cli.main import main
from pki.certificates import Role
from pki.holder import Holder
from pki.wallet import enrol


def enroll(served, text, *options):
    (table := served.folder / "fleet.csv").write_bytes(text.encode())
    arguments = [served.pki.folder, "--csv", table, "--out", served.folder / "cars", *options]
    return main(["pki", "enroll", *map(str, arguments)])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("name\n007\nvan-2\n", ()),
        ('\ufeffFleet 2027;\r\n\r\nDepot; VIN \r\n"North; 1";007\r\n;\r\nSouth; van-2', ()),
        ("id\tLicence plate\n1\t007\n2\tvan-2\n", ("--column", "licence-plate")),
    ],
)
def test_each_listed_vehicle_gets_a_folder_that_enrols(served, text, options):
    assert enroll(served, text, *options) == 0
    for folder in (served.folder / "cars").iterdir():
        enrol(Holder.open(folder, Role.VEHICLE))
    assert served.pki.ltca.vehicles() == {"007": "enrolled", "van-2": "enrolled"}


def test_a_longer_list_leaves_earlier_keys_and_tokens_alone(served):
    served.vehicle("enrolled")
    invited = served.pki.invite("invited", served.folder / "invited")
    served.pki.invite("expired", served.folder / "expired", days=-1)
    assert enroll(served, "name\nenrolled\ninvited\nexpired\nnew\n") == 0
    assert {folder.name for folder in (served.folder / "cars").iterdir()} == {"expired", "new"}
    enrol(invited)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\n", "needs a header"),
        ("name\n", "lists no vehicle"),
        ("name,vin\na,b\n", "--column"),
        ("name\na\n../b\n", "line 3: '../b' is no valid name"),
        ("name\na\n1.23E+16\n", "line 3"),
        ("name,depot\na,1\n,2\n", "line 3: the name is missing"),
        ("name\na\nA\n", "line 3: A is also in line 2"),
        ("name\na\nCAR\n", "known as car"),
        ("name,km\na,1\nTotal,1\n", "totals"),
        ('name,note\na,"open\nb,x\n', "quote"),
    ],
)
def test_a_wrong_list_enrols_nobody(served, capsys, text, message):
    served.vehicle("car")
    assert enroll(served, text) == 2
    assert message in capsys.readouterr().err
    assert list(served.pki.ltca.vehicles()) == ["car"] and not (served.folder / "cars").exists()
