"""The queue engine. Every member runs both halves of it for every queue:

    publish -> Holder -> Outlet  ~~ deal ~~>  Inbox -> Feeder -> Consumer
                                 <~~ grant, settle ~~

An outlet and its inbox are joined by a link, or by plain calls when both are on one member.
"""
