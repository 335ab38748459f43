"""`graph-exporter pause` and `resume`."""

from tests.cli.support import TWO_TENANTS, create_feeds, run_json


def test_pause_and_resume_change_only_the_selected_feeds(deployment):
    def list_changed_feeds(arguments):
        feeds = run_json(deployment, *arguments.split())["feeds"]
        return [f"{feed['tenant']}/{feed['source']}" for feed in feeds if feed["changed"]]

    create_feeds(deployment, **TWO_TENANTS)
    assert list_changed_feeds("pause --tenant-name contoso --source alerts") == ["contoso/alerts"]
    assert list_changed_feeds("pause --tenant-name CONTOSO.com") == ["contoso/signins"]
    status = run_json(deployment, "status", "--tenant-name", "contoso")
    assert status["feeds"][0]["state"] == "paused"
    assert list_changed_feeds("resume --source signins") == ["contoso/signins"]
    feeds = deployment.get_status().feeds
    paused_names = [feed.config.name for feed in feeds if feed.snapshot.state.is_paused]
    assert paused_names == ["contoso/alerts"]
