"""Commands that read the config, when it holds several pipelines."""

from pathlib import Path

from tests.support.commands import jorel

EXAMPLE = Path(__file__).parents[2] / "examples/spend.yaml"


async def test_a_managed_pipelines_file_can_be_tested_before_it_is_applied(tmp_path):
    (tmp_path / "team.yaml").write_text("""
        name: team
        default: {steps: [send: {pipeline: totals}]}
        tests: [{name: feeds, send: [{data: 1, attributes: {delay: 0}}], expect: [{pipeline: other}]}]
    """)
    result = await jorel("test", "-c", EXAMPLE, "-p", "team.yaml", cwd=tmp_path)
    assert result.code == 1 and "FAIL  feeds (team.yaml:4)" in result.out and "- pipeline: other" in result.out


async def test_try_runs_the_chosen_pipeline(tmp_path):
    result = await jorel("try", "-c", EXAMPLE, "-p", "totals", "-a", "aggregation-id=k", cwd=tmp_path, stdin=b"2\n")
    assert 'on spend: {"cents":200' in result.out
