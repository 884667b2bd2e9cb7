"""Drives a widget with the messages that a browser sends."""

import html
import json
import re


def find_action(widget, expected_text):
    """Return the action of the first button that contains `expected_text`."""
    buttons = re.findall('<button [^>]*data-action="([^"]*)"[^>]*>(.*?)</button>', widget.panel.html)
    return json.loads(html.unescape(next(action for action, content in buttons if expected_text in content)))


def send_action(widget, action):
    widget.panel._handle_custom_msg({"id": 0, "action": action}, [])


def click_button(widget, expected_text):
    send_action(widget, find_action(widget, expected_text))
