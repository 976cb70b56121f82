"""Sharing lets another user read an item and use it. Changing it stays with its owner."""

import sqlalchemy as sql
from fastapi import APIRouter, HTTPException
from sqlalchemy.orm import Session

from .. import access, recording
from ..fields import Id, UserName
from ..submitting import jobs_using
from ..tables import Dataset, Deployment, Item, Job, Model, Share, Sweep, User, Version
from . import deployments
from .context import Caller, Server

routes = APIRouter()


def _add_routes(table: type[Item]) -> None:
    path, kind = f"/{table.__tablename__}/{{id}}/shares", table.__name__.lower()

    def share_with(session: Session, user: User, id: str, name: str) -> Share:
        access.owned(session, table, id, user)
        if not (other := session.scalar(sql.select(User.id).filter_by(name=name))):
            raise HTTPException(404, f"there is no user {name}")
        return session.merge(Share(item_id=id, user_id=other))

    @routes.get(path, name=f"list_{kind}_shares")
    def names(server: Server, user: Caller, id: Id) -> list[str]:
        with server.reading() as session:
            access.seen(session, table, id, user)
            return list(session.scalars(sql.select(User.name).join(Share).filter_by(item_id=id).order_by(User.name)))

    @routes.put(path + "/{name}", name=f"share_{kind}", status_code=204)
    def share(server: Server, user: Caller, id: Id, name: UserName) -> None:
        with server.writing() as session:
            share_with(session, user, id, name)

    @routes.delete(path + "/{name}", name=f"unshare_{kind}", status_code=204)
    def unshare(server: Server, user: Caller, id: Id, name: UserName) -> None:
        """That user's jobs and deployments that use it are stopped."""
        with server.writing() as session:
            share = share_with(session, user, id, name)
            session.flush()
            session.delete(share)
            if share.user_id != user.id:
                versions = session.scalars(sql.select(Version.id).filter_by(model_id=id)).all()
                for job in session.scalars(jobs_using(id, *versions).filter_by(owner_id=share.user_id)):
                    recording.stop(job)
                theirs = Deployment.owner_id == share.user_id
                deployments.stop(server, session, theirs, Deployment.version_id.in_(versions))


for _table in (Dataset, Job, Sweep, Model, Deployment):
    _add_routes(_table)
