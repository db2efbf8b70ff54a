"""Managed pipelines over HTTP."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from jorel.config import Config
from jorel.config.managed import parse_managed
from jorel.config.reading.document import MAX_BYTES
from jorel.config.schema.values import PipelineName
from jorel.operations import pipeline_delete, pipeline_graph, pipeline_plan, pipelines
from jorel.operations.inputs import Input
from jorel.operations.views import View
from jorel.store.db.connections import Database
from jorel.threads import in_thread


class Named(Input):
    name: PipelineName


class NamedVersion(Named):
    version: int | None = Field(None, ge=1, lt=2**31)


class Deletion(Named):
    force: bool = False
    """Even if it holds messages, or another pipeline feeds it."""


class Proposal(Input):
    document: str = Field(max_length=MAX_BYTES)
    """The pipeline's YAML."""


class Application(Proposal):
    take_over: bool = False
    """Takes the pipeline from the config file."""


class Graph(View):
    mermaid: str


def add_pipelines(router: APIRouter, database: Database, file: Config) -> None:
    @router.get("/pipelines")
    async def list_pipelines() -> list[pipelines.PipelineView]:
        """Every pipeline, the file's and the API's."""
        return await pipelines.listing(database)

    @router.get("/pipelines/graph")
    async def graph_pipelines() -> Graph:
        """What feeds what."""
        return Graph(mermaid=await pipeline_graph.graph(database))

    @router.get("/pipelines/show")
    async def show_pipeline(query: Annotated[NamedVersion, Query()]) -> pipelines.DocumentView:
        """A managed pipeline's document: the newest, unless a version is given."""
        return await pipelines.show(database, query.name, query.version)

    @router.get("/pipelines/history")
    async def pipeline_history(query: Annotated[Named, Query()]) -> list[pipelines.VersionView]:
        """A managed pipeline's versions, newest first."""
        return await pipelines.history(database, query.name)

    @router.post("/pipelines/plan")
    async def plan_pipeline(proposal: Proposal) -> list[pipeline_plan.PipelineChange]:
        """What applying this document would change, and leave behind."""
        proposed = await in_thread(lambda: parse_managed(proposal.document, file, "document"))
        return await pipeline_plan.plan_managed(database, file, proposed)

    @router.post("/pipelines/apply")
    async def apply_pipeline(order: Application) -> pipelines.Changed:
        """Creates a managed pipeline, or its next version."""
        return await pipelines.apply(database, file, order.document, take_over=order.take_over)

    @router.post("/pipelines/rollback")
    async def roll_pipeline_back(order: NamedVersion) -> pipelines.Changed:
        """Applies an earlier version as a new one."""
        return await pipelines.rollback(database, file, order.name, order.version)

    @router.post("/pipelines/release")
    async def release_pipeline(order: Named) -> pipelines.PipelineView:
        """Hands a managed pipeline to the config file."""
        return await pipelines.release(database, order.name)

    @router.post("/pipelines/delete")
    async def delete_pipeline(order: Deletion) -> pipeline_delete.Deleted:
        """Stops a pipeline, and deletes all that it has stored."""
        return await pipeline_delete.delete(database, order.name, force=order.force)
