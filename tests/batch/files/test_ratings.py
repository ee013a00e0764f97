import pytest
from reading import expect_error

from daypart.batch.files import ReadOptions, detect_kind, read_queries, read_ratings
from daypart.schemas.settings import RankingSettings

MAPPED_NAMES = {"user_id": "who:a", "item_id": "what:b", "rating": "stars:c"}
LAYOUTS = {
    "compact": (
        "userid,itemid,rating,Time,Place\n1,m1,5,weekend,home\n1,m1,5,weekday,\n2,m1,3,,cinema\n"
    ),
    "loose": (
        "userid,itemid,rating,Dimension,Condition\n1,m1,5,Time,weekend\n1,m1,5,Place,home\n"
        "1,m1,5,Time,weekday\n2,m1,3,Place,cinema\n"
    ),
    "binary": (
        "User, Item, Rating, place:cinema, place:home, place:na, "
        "time:na, time:weekday, time:weekend\n"
        "1,m1,5,0,1,0,0,0,1\n1,m1,5,0,0,1,0,1,0\n2,m1,3,1,0,0,1,0,0\n"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_carskit_layouts_give_the_same_ratings(write_file, layout):
    path = write_file(LAYOUTS[layout])
    assert read_ratings(path, ["Time", "Place"]).to_dict("list") == {
        "user_id": ["1", "1", "2"],
        "item_id": ["m1"] * 3,
        "rating": [5, 5, 3],
        "Time": ["weekend", "weekday", ""],
        "Place": ["home", "", "cinema"],
    }
    assert {name.lower() for name in read_ratings(path, None).columns[3:]} == {"time", "place"}
    assert detect_kind(path) == "ratings"


@pytest.mark.parametrize(
    ("text", "contexts", "message"),
    [
        (LAYOUTS["binary"] + "3,m1,1,1,1,0,1,0,0\n", [], "line 5: place:home .* a second place"),
        (LAYOUTS["compact"] + "3,m1,,,\n", [], "line 5: rating is missing"),
        (LAYOUTS["compact"], ["mood"], "no column for the context mood among: userid"),
        ("user,item,rating,time\n1,2,5,3\n", ["time_of_day"], "the context time_of_day"),
        ("user,item,rating\n", [], "has no rows"),
    ],
)
def test_invalid_ratings_are_rejected(write_file, text, contexts, message):
    with expect_error(message):
        read_ratings(write_file(text), contexts)


def test_clock_contexts_follow_from_the_timestamp_where_none_is_given(write_file):
    path = write_file(
        "user_id,track_id,timestamp,time_zone,time_of_day\n"
        "u,t,2024-03-08T22:00:00Z,,\n"
        "u,t,2024-03-08T22:00:00Z,Asia/Tokyo,\n"
        "u,t,2024-03-08T22:00:00Z,,Night\n"
    )
    settings = RankingSettings(time_zone="America/Chicago")
    frame = read_ratings(path, ["time_of_day", "day_type"], settings=settings)
    assert frame.time_of_day.tolist() == ["afternoon", "morning", "night"]
    assert frame.day_type.tolist() == ["weekday", "weekend", "weekday"]
    assert "rating" not in frame


def test_conditions_are_case_sensitive_and_near_duplicates_are_reported(write_file, capsys):
    path = write_file("user,item,place\n1,a,NA\n1,b,Home\n1,c,home\n")
    assert read_ratings(path, ["place"]).place.tolist() == ["NA", "Home", "home"]
    assert "place has 'Home' and 'home'" in capsys.readouterr().err
    assert read_ratings(path, ["place"], ReadOptions(missing=("NA",))).place[0] == ""


def test_queries_match_their_original_rows(write_file):
    path = write_file("User,Rating,Place\n007,,home\n,,bad\n8,?,\n")
    options = ReadOptions(skip_bad_rows=True)
    original, queries = read_queries(path, ["place", "mood"], options, items=False)
    assert original.to_dict("list") == {
        "User": ["007", "8"],
        "Rating": ["", "?"],
        "Place": ["home", ""],
    }
    assert queries.to_dict("list") == {"user_id": ["007", "8"], "place": ["home", ""]}


@pytest.mark.parametrize(
    ("name", "rows", "contexts"),
    [
        ("depaul-movie.txt", 5_043, 3),
        ("ldos-comoda.csv", 2_296, 12),
        ("travel-sts.csv", 2_534, 14),
        ("incarmusic.xlsx", 4_012, 8),
    ],
)
def test_the_real_rating_files_are_read_as_they_are(shared, name, rows, contexts):
    frame = read_ratings(shared / "data/ratings" / name, None)
    assert frame.shape == (rows, 3 + contexts)
    assert frame.user_id.str.isdigit().all()


def test_a_query_keeps_its_zone_without_a_timestamp(write_file):
    _, queries = read_queries(write_file("user,tz\nu,asia/tokyo\n"), ["time_of_day"], items=False)
    assert queries.to_dict("list") == {"user_id": ["u"], "time_zone": ["Asia/Tokyo"]}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user_id:token\titem_id:token\trating:float\tage:token\n1\t007\t4\tadult\n", {}),
        ("who:a,what:b,stars:c,age:d\n1,007,4,adult\n", {"columns": MAPPED_NAMES}),
        ("1::007::4::Up, Up, Up, and, Away\n", {"names": ("user", "item", "rating", "age")}),
        ("user::item::rating\n1::007::4\n", {}),
        ("1 007 4\n", {"names": ("user", "item", "rating")}),
        ("user item rating\n1 007 4\n", {}),
    ],
)
def test_research_data_sets_are_read(write_file, text, options):
    frame = read_ratings(write_file(text, "ratings.dat"), (), ReadOptions(**options))
    assert frame.to_numpy().tolist() == [["1", "007", 4]]


@pytest.mark.parametrize("name", ["count", "plays", "playCount", "weight"])
def test_counts_are_feedback_and_not_a_context(write_file, name):
    frame = read_ratings(write_file(f"user,item,{name},type\nu,a,40,Like\n"), None)
    assert frame.to_dict("records") == [
        {"user_id": "u", "item_id": "a", "type": "like", "count": 40}
    ]
    with expect_error(f"line 2: {name} '-1' is missing or negative"):
        read_ratings(write_file(f"user,item,{name}\nu,a,-1\n"))


def test_type_and_weight_are_contexts_beside_ratings_or_on_request(write_file):
    frame = read_ratings(write_file("user,item,rating,type,weight\nu,a,4,film,heavy\n"), None)
    assert frame.iloc[0].tolist() == ["u", "a", 4, "film", "heavy"]
    assert read_ratings(write_file("user,item,type\nu,a,film\n"), ["type"])["type"][0] == "film"
